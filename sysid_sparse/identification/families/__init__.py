"""The families of model structures. `registry` lists them, and `base` has their interface."""
