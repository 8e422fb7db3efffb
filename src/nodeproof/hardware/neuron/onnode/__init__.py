"""Programs that are sent to a node's own python3. They keep to the standard library of Python 3.6."""
