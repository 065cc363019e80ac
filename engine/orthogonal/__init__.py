"""The orthogonal random forest: lassos near a point, trees that refit them, and serving."""
