"""The Respondent Data service."""
