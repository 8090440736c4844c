"""Evidence synthesis: effect sizes, reviews, priors from earlier studies, and the design of the next trial."""
