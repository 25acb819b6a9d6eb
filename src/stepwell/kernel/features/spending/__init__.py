"""What each model call used, and the budgets of owners."""
