"""From a table and a resolved spec to the arrays that estimators see."""
