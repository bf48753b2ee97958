// The smallest ELF object there is: one section of data, one symbol, and their names.
#include "compiler/artifact/DataObject.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/BinaryFormat/ELF.h"
#include "llvm/Support/MathExtras.h"

#include <cstring>

namespace diecast {

template <typename T>
static llvm::StringRef objectBytes(const T &value) {
  return {reinterpret_cast<const char *>(&value), sizeof(value)};
}

std::string makeDataObject(llvm::StringRef section, llvm::StringRef symbol,
                           llvm::ArrayRef<uint8_t> data, size_t alignment) {
  using namespace llvm::ELF;
  enum Section : uint16_t { Null, Data, Symbols, Names, SectionCount };

  std::string names(1, '\0');
  auto addName = [&](llvm::StringRef name) {
    auto offset = static_cast<Elf64_Word>(names.size());
    names += name.str() + '\0';
    return offset;
  };

  std::string object(sizeof(Elf64_Ehdr), '\0');
  auto append = [&](llvm::StringRef bytes) {
    object.resize(llvm::alignTo(object.size(), 8));
    object += bytes;
    return object.size() - bytes.size();
  };

  Elf64_Shdr sections[SectionCount] = {};
  auto addSection = [&](Section index, Elf64_Word name, Elf64_Word type, llvm::StringRef bytes) {
    sections[index].sh_name = name;
    sections[index].sh_type = type;
    sections[index].sh_offset = append(bytes);
    sections[index].sh_size = bytes.size();
  };

  addSection(Data, addName(section), SHT_PROGBITS, llvm::toStringRef(data));
  sections[Data].sh_flags = SHF_ALLOC;
  sections[Data].sh_addralign = alignment;

  Elf64_Sym symbols[2] = {};
  symbols[1].st_name = addName(symbol);
  symbols[1].setBindingAndType(STB_GLOBAL, STT_OBJECT);
  symbols[1].st_other = STV_HIDDEN;
  symbols[1].st_shndx = Data;
  symbols[1].st_size = data.size();
  addSection(Symbols, addName(".symtab"), SHT_SYMTAB, objectBytes(symbols));
  sections[Symbols].sh_link = Names;
  // The index of the first global symbol.
  sections[Symbols].sh_info = 1;
  sections[Symbols].sh_entsize = sizeof(Elf64_Sym);

  Elf64_Word ownName = addName(".strtab");
  addSection(Names, ownName, SHT_STRTAB, names);

  Elf64_Ehdr header = {};
  std::memcpy(header.e_ident, ElfMagic, std::strlen(ElfMagic));
  header.e_ident[EI_CLASS] = ELFCLASS64;
  header.e_ident[EI_DATA] = ELFDATA2LSB;
  header.e_ident[EI_VERSION] = EV_CURRENT;
  header.e_type = ET_REL;
  header.e_machine = EM_X86_64;
  header.e_version = EV_CURRENT;
  header.e_ehsize = sizeof(Elf64_Ehdr);
  header.e_shoff = append(objectBytes(sections));
  header.e_shentsize = sizeof(Elf64_Shdr);
  header.e_shnum = SectionCount;
  header.e_shstrndx = Names;
  std::memcpy(object.data(), &header, sizeof(header));
  return object;
}

} // namespace diecast
