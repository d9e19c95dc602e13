"""Walking a jaxpr on values that are known only by their bounds."""
