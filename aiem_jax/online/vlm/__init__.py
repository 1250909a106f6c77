"""A vision-language model as a second decoder of spans, which is fine-tuned after the first."""
