# The best that we have. The defaults of the typed settings are this preset, so it changes nothing.
{}
