"""What the commands of `redrive respondent-data` do."""
