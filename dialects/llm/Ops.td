// All ops of the llm dialect.

include "dialects/llm/Primitives.td"
include "dialects/llm/Composites.td"
include "dialects/llm/Fused.td"
include "dialects/llm/Experts.td"
include "dialects/llm/Recurrence.td"
include "dialects/llm/Collectives.td"
