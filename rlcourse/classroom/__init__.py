"""For instructors: handing the notebooks out, and grading what comes back."""
