"""Penalised fits: from moments in one pass, or else by passes that sum gradients."""
