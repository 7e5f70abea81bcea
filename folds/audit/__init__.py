"""What a set gives away: copies of one picture, and traits other than the content that tell the label."""
