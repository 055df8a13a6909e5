"""The root of our errors, and library failures wrapped so that callers need not import them."""


class InhouseError(Exception):
    """The message is for people: it names the cause and, where there is one, the cure."""


class AdapterError(InhouseError):
    """A library gave up."""


class LoadError(AdapterError):
    """A model or tokenizer cannot be loaded."""


class UnsuitedRunner(LoadError):
    """This runner cannot serve this model; another may."""


class TemplateError(AdapterError):
    """A chat template refused a conversation."""


class MediaError(AdapterError):
    """A user's file cannot be used. The message goes on from the file's name: "is cut off"."""


class UnreadFormat(MediaError):
    """The file may be sound, and is of a kind that is not read."""


class GrammarError(AdapterError):
    """A schema or pattern cannot be enforced."""
