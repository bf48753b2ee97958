// Checks and moves the bytes of asynchronous copies.
#include "tools/sim/machine/Transfer.h"

#include "tools/sim/machine/Block.h"

#include <algorithm>
#include <cstring>

namespace diecast::sim {
namespace {

/// Calls `visit(offset in the row, shared address, bytes)` for each unbroken part of a line.
template <typename Visit>
void forEachChunk(const Transfer &transfer, const Transfer::Line &line, Visit visit) {
  if (transfer.swizzleSpan == unswizzled)
    return visit(0, line.shared, transfer.rowBytes);
  for (uint32_t offset = 0; offset < transfer.rowBytes; offset += 16)
    visit(offset, swizzle(line.shared + offset, transfer.swizzleSpan), 16);
}

} // namespace

void Transfer::fail(const std::string &reason) const { warp->fail(*instruction, lane, reason); }

void Transfer::issue(Block &block, Engine engine, Stamp sharedStamp, Stamp globalStamp) {
  const Warp &issuer = *warp;
  Grid &grid = block.grid;
  for (Line &line : lines) {
    block.checkShared(issuer, *instruction, lane, line.shared, rowBytes);
    if (swizzleSpan != unswizzled)
      block.checkShared(issuer, *instruction, lane, line.shared / swizzleSpan * swizzleSpan,
                        swizzleSpan);
    if (block.races)
      forEachChunk(*this, line, [&](uint32_t, uint32_t address, uint32_t size) {
        block.races->accessShared(
            block, {issuer, *instruction, lane, engine, sharedStamp, !isStore}, address, size);
      });
    if (line.bytes == 0 || source != Source::Global)
      continue;
    const Allocation &allocation = issuer.findGlobal(*instruction, lane, line.global, line.bytes);
    line.storage = allocation.at(line.global);
    grid.counts[isStore ? BytesWritten : BytesRead] += isEcho ? 0 : line.bytes;
    uint64_t sectors = alignUp(line.global % sectorBytes + line.bytes, sectorBytes) / sectorBytes;
    grid.counts[SectorsWritten] += isStore * sectors;
    if (!isStore && !isEcho && grid.reads) {
      grid.reads->count(allocation, line.global, line.bytes, !issuer.waitedForGrid);
      // The lanes of a small copy share sectors, and are counted as one request.
      if (engine == Engine::BulkCopy)
        grid.reads->countSectors(allocation, sectors);
    }
    if (block.races)
      grid.device.history.access({issuer, *instruction, lane, engine, globalStamp, isStore},
                                 allocation, line.global, line.bytes);
  }
}

void Transfer::readSource(const Block &block) {
  if (!isStore || !staged.empty())
    return;
  staged.resize(bytes());
  for (size_t row = 0; row < lines.size(); ++row)
    forEachChunk(*this, lines[row], [&](uint32_t offset, uint32_t address, uint32_t size) {
      std::memcpy(&staged[row * rowBytes + offset], block.shared(address), size);
    });
}

void Transfer::complete(Block &block) {
  if (std::exchange(landed, true))
    return;
  readSource(block);
  for (size_t row = 0; row < lines.size(); ++row) {
    const Line &line = lines[row];
    if (isStore) {
      std::copy_n(&staged[row * rowBytes + line.skipped], line.bytes, line.storage);
      continue;
    }
    const uint8_t *from = line.storage;
    if (line.bytes != rowBytes) {
      staged.assign(rowBytes, fillsWithNaN ? 0xFF : 0);
      std::copy_n(line.storage, line.bytes, staged.data() + line.skipped);
      from = staged.data();
    }
    forEachChunk(*this, line, [&](uint32_t offset, uint32_t address, uint32_t size) {
      std::memcpy(block.shared(address), from + offset, size);
    });
  }
}

} // namespace diecast::sim
