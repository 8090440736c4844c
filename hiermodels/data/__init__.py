"""Files and frames in; checked, labelled arrays out."""
