// The enums of the plan dialect, apart from its ops, which include those of the other two.

include "mlir/IR/EnumAttr.td"

def Plan_Role : I32EnumAttr<"Role", "what the runtime does with a buffer", [
    I32EnumAttrCase<"Cache", 0, "cache">, I32EnumAttrCase<"Counters", 1, "counters">,
    I32EnumAttrCase<"Sequences", 2, "sequences">, I32EnumAttrCase<"Tokens", 3, "tokens">,
    I32EnumAttrCase<"PageTables", 4, "page_tables">, I32EnumAttrCase<"Results", 5, "results">,
    I32EnumAttrCase<"Logits", 6, "logits">, I32EnumAttrCase<"Scores", 7, "scores">,
    I32EnumAttrCase<"Outputs", 8, "outputs">, I32EnumAttrCase<"History", 9, "history">,
    I32EnumAttrCase<"Biases", 10, "biases">, I32EnumAttrCase<"Drafts", 11, "drafts">,
    I32EnumAttrCase<"DraftLogits", 12, "draft_logits">, I32EnumAttrCase<"Masks", 13, "masks">,
    I32EnumAttrCase<"Rank", 14, "rank">, I32EnumAttrCase<"Flags", 15, "flags">,
    I32EnumAttrCase<"Inbox", 16, "inbox">, I32EnumAttrCase<"ScoreParts", 17, "score_parts">]> {
  let cppNamespace = "::diecast::plan";
}

// The cases are those of format::WeightLayout.
def Plan_Layout : I32EnumAttr<"Layout", "the order of a matrix's elements", [
    I32EnumAttrCase<"Rows", 0, "rows">, I32EnumAttrCase<"Panels", 1, "panels">,
    I32EnumAttrCase<"Records", 2, "records">]> {
  let cppNamespace = "::diecast::plan";
}
