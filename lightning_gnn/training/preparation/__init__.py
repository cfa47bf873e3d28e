"""From a dataset to all that training reads."""
