"""What is raised for an operator's mistake."""

from adapters.errors import InhouseError


class SettingsError(InhouseError):
    """A flag, variable or config file is wrong."""
