"""What the manual's site adds to its Markdown: the examples' output, typeset formulas and the notebooks."""
