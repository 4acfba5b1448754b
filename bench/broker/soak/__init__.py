"""A broker under a memory cap and constant churn."""
