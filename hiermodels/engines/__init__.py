"""The ways to a posterior: each engine gives a density, its graph, and the effects' conditional distribution."""
