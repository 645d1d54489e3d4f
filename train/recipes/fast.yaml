# The default recipe. Its values are the defaults of `Recipe`, so it differs in nothing.
