"""What the estimators are built from. The folder above has one file for each of them."""
