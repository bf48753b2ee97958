# The target `reference`: a page for each dialect and one for the passes, generated from ODS.

add_custom_target(reference ALL)
foreach(dialect llm tile plan)
  diecast_tablegen(reference dialects/${dialect}/Ops.td reference/${dialect}.md
                   -gen-dialect-doc -dialect=${dialect})
endforeach()
diecast_tablegen(reference passes/Passes.td reference/passes.md -gen-pass-doc)
