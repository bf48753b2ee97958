// What passes ask of an op that becomes a kernel, and of a schedule, without knowing which it is.

#ifndef DIECAST_LLM_INTERFACES
#define DIECAST_LLM_INTERFACES

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def LLM_KernelOpInterface : OpInterface<"KernelOpInterface"> {
  let cppNamespace = "::diecast::llm";
  let description = [{
    An op that a target turns into a kernel. The shared passes need nothing else of a new one.
  }];
  let methods = [
    InterfaceMethod<
      "How many of its regions, from the first on, give an input row by row.",
      "unsigned", "getInputRegionCount", (ins), "", "return 0;">,
    InterfaceMethod<
      "Where the result of this number goes; null for plain memory.",
      "::mlir::Attribute", "getDestinationOf", (ins "unsigned":$result), "", "return {};">,
  ];
  let extraClassDeclaration = [{
    /// Folds may stand in these, and maps fuse into them.
    mlir::MutableArrayRef<mlir::Region> getInputRegions() {
      return getOperation()->getRegions().take_front(getInputRegionCount());
    }

    /// Null before scheduling, and for a kernel that has only one form.
    mlir::Attribute getSchedule() { return getOperation()->getDiscardableAttr("schedule"); }
    void setSchedule(mlir::Attribute schedule) {
      getOperation()->setDiscardableAttr("schedule", schedule);
    }
  }];
}

def LLM_ScheduleAttrInterface : AttrInterface<"ScheduleAttrInterface"> {
  let cppNamespace = "::diecast::llm";
  let description = [{ A schedule that can be tuned, and so stored as named integers. }];
  let methods = [
    InterfaceMethod<"Its fields, under the names that tuning files use.",
      "::mlir::DictionaryAttr", "getFields">,
    InterfaceMethod<"A schedule of this kind; null unless `fields` are just those of this kind.",
      "::mlir::Attribute", "withFields", (ins "::mlir::DictionaryAttr":$fields)>,
  ];
}

// A parameter of a schedule. `key` is its name in tuning files, and so may never change.
class ScheduleField<string parameterName, string fileKey = parameterName,
                    AttrOrTypeParameter kind = AttrParameter<"int64_t", "">> {
  string name = parameterName;
  string key = fileKey;
  AttrOrTypeParameter parameter = kind;
}
class ScheduleFieldWithDefault<string name, int value>
    : ScheduleField<name, name, DefaultValuedParameter<"int64_t", !cast<string>(value)>>;
class ScheduleFlag<string name, string key = name>
    : ScheduleField<name, key, DefaultValuedParameter<"bool", "false">>;

// Derives a schedule's parameters, its syntax and its interface from one list of fields.
class ScheduleAttr<Dialect dialect, string name, string keyword, list<ScheduleField> fields>
    : AttrDef<dialect, name, [DeclareAttrInterfaceMethods<LLM_ScheduleAttrInterface>]> {
  let mnemonic = keyword;
  let parameters = !dag(ins, !foreach(f, fields, f.parameter), !foreach(f, fields, f.name));
  let assemblyFormat = "`<` struct(params) `>`";

  defvar keys = "{" # !interleave(!foreach(f, fields, "\"" # f.key # "\""), ", ") # "}";
  defvar values = "{" # !interleave(!foreach(f, fields, "getImpl()->" # f.name), ", ") # "}";
  defvar arguments = !interleave(!foreach(i, !range(fields), "(*values)[" # i # "]"), ", ");
  let extraClassDefinition = [{
    mlir::DictionaryAttr $cppClass::getFields() const {
      return llm::nameIntegers(getContext(), }] # keys # ", " # values # [{);
    }
    mlir::Attribute $cppClass::withFields(mlir::DictionaryAttr fields) const {
      auto values = llm::readIntegers(fields, }] # keys # [{);
      return values ? get(getContext(), }] # arguments # [{) : mlir::Attribute();
    }
  }];
}

#endif
