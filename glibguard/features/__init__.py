"""What is known of each claim: its logits, its consistency with samples, and its evidence."""
