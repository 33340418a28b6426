"""The model of a user's series: any length, any spacing, numbers and categories."""
