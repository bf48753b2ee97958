// The score command: the logits of given ids, streamed to a NumPy file.
#include "runtime/commands/OutputFile.h"
#include "runtime/commands/Peer.h"
#include "runtime/support/Text.h"

namespace diecast::runtime {

/// Version 1.0 of the .npy format: magic, header length, and a header padded to 64 bytes.
static std::string npyHeader(size_t rows, int64_t columns) {
  constexpr std::string_view magic("\x93NUMPY\x01\x00", 8);
  constexpr size_t length = 128 - magic.size() - sizeof(uint16_t);
  std::string header =
      concat("{'descr': '<f4', 'fortran_order': False, 'shape': (", rows, ", ", columns, "), }");
  header.resize(length - 1, ' ');
  return concat(magic, static_cast<char>(length), '\0', header, '\n');
}

Status runScore(Session &session) {
  const Arguments &arguments = session.arguments;
  if (arguments.peer)
    return servePeer(session);
  if (arguments.textPath)
    return runPerplexity(session);
  const auto &ids = std::get<std::vector<int32_t>>(arguments.prompts.front());
  DIECAST_TRY(checkIds(session.manifest, ids));
  if (arguments.scoresDrafter && session.manifest.draftVocabularySize == 0)
    return fail("this program has no draft model or head; compile it with --draft MODEL");
  auto output = OutputFile::create(*arguments.logitsPath);
  DIECAST_TRY(output);
  auto engine = session.engine();
  DIECAST_TRY(engine);

  auto writeRow = [&](std::span<const float> row) {
    return output->write({reinterpret_cast<const char *>(row.data()), row.size_bytes()});
  };
  size_t prefillCount = arguments.prefillCount.value_or(ids.size());
  if (arguments.scoresDrafter) {
    size_t rows = ids.size() - session.payload.plan.entries.back().lag;
    DIECAST_TRY(output->write(npyHeader(rows, session.manifest.draftVocabularySize)));
    DIECAST_TRY((*engine)->scoreDrafter(ids, prefillCount, writeRow));
  } else {
    DIECAST_TRY(output->write(npyHeader(ids.size(), session.manifest.vocabularySize)));
    DIECAST_TRY((*engine)->score(ids, prefillCount, writeRow));
  }
  return output->commit();
}

} // namespace diecast::runtime
