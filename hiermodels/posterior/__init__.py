"""What a posterior can answer: tables, predictions, ranks, comparisons and storage."""
