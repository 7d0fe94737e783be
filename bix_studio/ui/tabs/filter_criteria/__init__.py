"""The Filter Criteria tab."""
