"""The driver, what it keeps between roles, and the back ends' interface."""
