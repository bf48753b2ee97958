// Runs the work that streams have queued, when the host waits for it.
#include "tools/sim/driver/Driver.h"

#include <algorithm>

namespace diecast::sim {

bool Marker::isReached() const { return !stream || stream->done >= position; }

const std::shared_ptr<Stream> &Driver::stream(CUstream handle) const {
  bool isDefault = !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
  return isDefault ? defaultStreams[currentCard()] : streams[handle];
}

std::shared_ptr<Stream> Driver::createStream(unsigned card, bool blocking) {
  std::erase_if(allStreams, [](const auto &stream) {
    return stream.use_count() == 1 && stream->queue.empty();
  });
  allStreams.push_back(std::make_shared<Stream>());
  allStreams.back()->card = card;
  allStreams.back()->blocking = blocking;
  return allStreams.back();
}

Marker Driver::endOf(const std::shared_ptr<Stream> &stream) const {
  Marker end{stream, stream->done + stream->queue.size()};
  if (cards.size() > 1) {
    end.view = std::make_shared<PeerView>(cards[stream->card].view);
    if (!end.isReached())
      stream->dueViews.emplace_back(end.position, end.view);
  }
  return end;
}

void Driver::enqueue(const std::shared_ptr<Stream> &stream, Work work) {
  const std::shared_ptr<Stream> &defaultStream = defaultStreams[stream->card];
  if (work.launch && work.launch->kernel->card != stream->card)
    refuseCall("that runs a kernel in a stream of another GPU");
  for (const std::shared_ptr<Stream> &other : allStreams)
    if (!other->queue.empty() && other->card == stream->card &&
        (stream == defaultStream ? other->blocking : stream->blocking && other == defaultStream))
      stream->queue.push_back({.awaited = endOf(other)});
  work.known = knownToHost;
  stream->queue.push_back(std::move(work));
}

bool Driver::advance(const Marker &marker) {
  Stream &stream = *marker.stream;
  Device &card = cards[stream.card];
  std::deque<Work> &queue = stream.queue;
  if (stream.running == 0) {
    const Work &next = queue.front();
    if (!next.awaited.isReached())
      return advance(next.awaited);
    if (card.isBusy())
      return false;
    card.view.join(next.known);
    if (next.awaited.view)
      card.view.join(*next.awaited.view);
    if (!next.launch) {
      if (next.action)
        next.action();
      endWork(stream, 1);
      return true;
    }
    std::vector<const Launch *> chain;
    for (size_t index = 0; index < marker.position - stream.done && queue[index].launch &&
                           (index == 0 || queue[index].launch->programmatic);
         ++index)
      chain.push_back(queue[index].launch.get());
    card.start(chain);
    stream.running = chain.size();
  }
  bool moved = card.run();
  if (!card.isBusy())
    endWork(stream, std::exchange(stream.running, 0));
  return moved;
}

void Driver::endWork(Stream &stream, size_t count) {
  stream.queue.erase(stream.queue.begin(), stream.queue.begin() + count);
  stream.done += count;
  for (auto &due = stream.dueViews; !due.empty() && due.front().first <= stream.done;
       due.pop_front())
    *due.front().second = cards[stream.card].view;
}

bool Driver::advanceOthers(const Marker &marker) {
  bool moved = false;
  size_t first = cards[0].random() % allStreams.size();
  for (size_t turn = 0; turn < allStreams.size(); ++turn) {
    const std::shared_ptr<Stream> &stream = allStreams[(first + turn) % allStreams.size()];
    Marker end{stream, stream->done + stream->queue.size()};
    while (stream != marker.stream && !end.isReached() && advance(end)) {
      moved = true;
      if (options.timing() == Timing::Random && cards[0].hurries())
        break;
    }
  }
  return moved;
}

void Driver::endStall() {
  constexpr uint64_t hour = 3'600'000'000'000;
  if (!std::exchange(isClockWatched, false) || nanoseconds - waitStart > hour)
    std::ranges::find_if(cards, &Device::isBusy)->reportDeadlock();
  nanoseconds += nanoseconds - waitStart + 1000;
}

/// With an odd seed, the card that the host waits for is the last to run, and else the first.
void Driver::runUpTo(const Marker &marker) {
  waitStart = nanoseconds;
  while (!marker.isReached()) {
    bool hasOthers = cards.size() > 1;
    bool moved = hasOthers && (options.seed % 2 == 1 || options.timing() == Timing::Random) &&
                 advanceOthers(marker);
    moved |= marker.isReached() || advance(marker);
    if (!moved && !(hasOthers && advanceOthers(marker)))
      endStall();
  }
}

void Driver::wait(std::span<const Marker> markers) {
  bool waits = !std::ranges::all_of(markers, &Marker::isReached);
  for (const Marker &marker : markers) {
    runUpTo(marker);
    if (marker.view)
      knownToHost.join(*marker.view);
  }
  if (waits)
    endWait();
}

void Driver::endWait() {
  if (isIdle() && options.reports)
    record(entry::drain);
  recordCounts();
}

bool Driver::isIdle() const {
  return std::ranges::all_of(allStreams, [](const auto &stream) { return stream->queue.empty(); });
}

void Driver::runUntilChanged(uint64_t address) {
  const Allocation allocation = *memory.find(address, 1);
  // The width of the host's load is unknown. If a neighbour changes, the host just polls on.
  size_t bytes = std::min<uint64_t>(8, allocation.address + allocation.bytes - address);
  std::vector<uint8_t> before(allocation.at(address), allocation.at(address) + bytes);
  for (Device &card : cards)
    card.polledByHost = address;
  for (size_t turn = 0;
       !isIdle() && std::equal(before.begin(), before.end(), allocation.at(address)); ++turn)
    if (const auto &stream = allStreams[turn % allStreams.size()]; !stream->queue.empty())
      runUpTo({stream, stream->done + 1});
  for (Device &card : cards)
    card.polledByHost = 0;
  endWait();
}

void Driver::waitForAll() {
  std::vector<Marker> ends;
  std::ranges::transform(allStreams, std::back_inserter(ends),
                         [&](const auto &stream) { return endOf(stream); });
  wait(ends);
}

void Driver::query(const Marker &marker) {
  if (!marker.isReached() && marker.stream->queried < marker.position) {
    marker.stream->queried = marker.position;
    throw DriverError{CUDA_ERROR_NOT_READY};
  }
  wait(marker);
}

} // namespace diecast::sim
