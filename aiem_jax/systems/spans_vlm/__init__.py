"""The span model, with a pretrained vision-language model that words its spans: `base`."""
