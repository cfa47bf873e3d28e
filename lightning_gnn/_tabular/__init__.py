"""Read files and data frames into typed columns."""
