"""What each word after `rlcourse` does. A command returns a report, whose "text" is printed."""

from typing import Any

Report = dict[str, Any]
