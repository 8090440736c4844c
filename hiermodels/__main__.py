import sys

from hiermodels.cli import main

sys.exit(main())
