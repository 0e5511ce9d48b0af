"""The default models, and the normalisers and action distributions that go around them."""
