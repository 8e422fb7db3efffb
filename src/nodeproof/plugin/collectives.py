"""The fixtures that give the built-in checks of collectives their facts. They are private to those checks."""
