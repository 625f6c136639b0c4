"""HTCondor's languages: ClassAds, macros, and the configuration and submit files built on them."""
