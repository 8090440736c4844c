"""One file for each ``family=``: how a row's outcome is distributed, given its linear predictor."""
