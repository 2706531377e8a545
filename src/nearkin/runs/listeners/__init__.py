"""What happens around the steps of a run. Each listener has one job."""
