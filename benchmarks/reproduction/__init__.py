"""A module for each paper, with its published figures and the code that reruns them."""
