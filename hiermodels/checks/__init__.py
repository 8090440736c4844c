"""Tests of whether a model suits its data, one in each file. ``suite`` runs those that apply. None refits the model."""
