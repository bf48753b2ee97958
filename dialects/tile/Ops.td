// All ops of the tile dialect.

include "dialects/tile/Compute.td"
include "dialects/tile/Pages.td"
include "dialects/tile/Synchronization.td"
