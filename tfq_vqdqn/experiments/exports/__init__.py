"""A trained model as OpenQASM and plain numbers."""
