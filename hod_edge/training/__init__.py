"""From images to a model. The only part of the package that imports torch."""
