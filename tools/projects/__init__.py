"""Judging the judge: right answers in several styles, and solutions with a bug planted."""
