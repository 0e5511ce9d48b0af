"""The training loop and its back ends' interface. Start reading at `driver.py`."""
