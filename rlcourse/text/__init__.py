"""Language models, and the tasks that they learn from."""

from rlcourse.text.agent import TextAgent, TextConfig
from rlcourse.text.model import LanguageModel
from rlcourse.text.tasks import Prompts, TextTask

__all__ = ["LanguageModel", "Prompts", "TextAgent", "TextConfig", "TextTask"]
