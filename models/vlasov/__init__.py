"""A Vlasov-Fokker-Planck solver for the longitudinal phase space of one bunch."""
