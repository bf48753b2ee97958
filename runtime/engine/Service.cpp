// The engine's thread never waits for a reader: it leaves its progress on a handle and goes on.
#include "runtime/engine/Service.h"

#include "runtime/support/Text.h"

namespace diecast::runtime {

Result<RequestHandle::Update> RequestHandle::take(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex);
  auto hasUpdate = [&] { return error || unfinished == 0 || (streams && !unread.empty()); };
  changed.wait_for(lock, patience,
                   [&, hadBegun = hasBegun] { return hasUpdate() || hasBegun != hadBegun; });
  if (!hasUpdate())
    return Update{.progress = {}, .hasBegun = hasBegun};
  if (error)
    return *error;
  Update update{{}, unfinished == 0, hasBegun};
  for (auto &entry : std::exchange(unread, {}))
    update.progress.push_back(std::move(entry.second));
  return update;
}

void RequestHandle::cancel() {
  std::shared_ptr<Cancellations> list = cancellations.lock();
  if (cancelled.exchange(true) || !list || unfinished == 0)
    return;
  std::lock_guard lock(list->mutex);
  list->handles.push_back(weak_from_this());
}

void RequestHandle::post(Progress progress) {
  if (Status metered = meter ? meter(progress) : ok(); !metered)
    return refuse(metered.error());
  std::unique_lock lock(mutex);
  unfinished -= progress.ending.has_value();
  if (auto found = unread.find(progress.index); found != unread.end()) {
    Progress &earlier = found->second;
    earlier.text += progress.text;
    earlier.ids.insert(earlier.ids.end(), progress.ids.begin(), progress.ids.end());
    std::ranges::move(progress.logprobs, std::back_inserter(earlier.logprobs));
    earlier.ending = progress.ending;
    earlier.stopText = std::move(progress.stopText);
  } else {
    size_t index = progress.index;
    unread.emplace(index, std::move(progress));
  }
  if (!std::exchange(hasBegun, true) || streams || unfinished == 0) {
    lock.unlock();
    changed.notify_all();
  }
}

void RequestHandle::refuse(Error reason) {
  std::lock_guard lock(mutex);
  if (!error)
    error = std::move(reason);
  cancel();
  changed.notify_all();
}

void Histogram::add(double seconds, uint64_t count) {
  counts[std::ranges::lower_bound(bounds, seconds) - std::begin(bounds)] += count;
  sum += seconds * static_cast<double>(count);
}

Result<std::unique_ptr<Service>> Service::start(std::function<Result<Engine *>()> load,
                                                std::function<void()> unload,
                                                ServiceOptions options) {
  std::unique_ptr<Service> service(new Service(std::move(options)));
  auto work = [self = service.get(), load = std::move(load)]() -> Status {
    try {
      auto engine = load();
      DIECAST_TRY(engine);
      return self->run(**engine);
    } catch (const std::bad_alloc &) {
      return fail("out of host memory");
    } catch (const std::exception &exception) {
      return fail(exception.what());
    }
  };
  service->thread = std::thread([self = service.get(), work, unload = std::move(unload)] {
    self->shutDown(work());
    unload();
  });
  std::unique_lock lock(service->mutex);
  service->changed.wait(lock, [&] { return service->isLoaded || service->failure; });
  if (!service->isLoaded)
    return *service->failure;
  return service;
}

Service::~Service() {
  {
    std::lock_guard lock(mutex);
    stopping = true;
  }
  changed.notify_all();
  if (thread.joinable())
    thread.join();
}

Result<std::shared_ptr<RequestHandle>> Service::submit(std::vector<Order> orders, bool streams,
                                                       RequestHandle::Meter meter) {
  std::lock_guard lock(mutex);
  if (failure)
    return *failure;
  if (orders.size() > options.capacity - totals.unfinished)
    return std::shared_ptr<RequestHandle>();
  auto handle =
      std::make_shared<RequestHandle>(orders.size(), streams, std::move(meter), cancellations);
  arrivals.push_back({std::move(orders), handle, Clock::now()});
  totals.unfinished += arrivals.back().orders.size();
  changed.notify_all();
  return handle;
}

ServiceCounts Service::counts() const {
  std::lock_guard lock(mutex);
  return totals;
}

Status Service::health() const {
  std::lock_guard lock(mutex);
  return failure ? *failure : ok();
}

Status Service::run(Engine &engine) {
  {
    std::lock_guard lock(mutex);
    isLoaded = true;
  }
  changed.notify_all();
  while (true) {
    auto goesOn = takeArrivals(engine);
    DIECAST_TRY(goesOn);
    if (!*goesOn)
      return ok();
    takeCancellations(engine);
    auto advanced = engine.advance();
    DIECAST_TRY(advanced);
    for (const std::shared_ptr<const Sequence> &sequence : *advanced)
      touched.push_back(sequence.get());
    reportTouched(engine);
  }
}

void Service::takeCancellations(Engine &engine) {
  std::vector<std::weak_ptr<RequestHandle>> handles;
  {
    std::lock_guard lock(cancellations->mutex);
    handles.swap(cancellations->handles);
  }
  for (const std::weak_ptr<RequestHandle> &cancelled : handles) {
    std::shared_ptr<RequestHandle> handle = cancelled.lock();
    if (!handle)
      continue;
    for (const Sequence *sequence : handle->sequences)
      // The address of a sequence that is done may be another's by now.
      if (auto task = tasks.find(sequence); task != tasks.end() && task->second.handle == handle) {
        engine.cancel(*sequence);
        touched.push_back(sequence);
      }
  }
}

void Service::reportTouched(const Engine &engine) {
  for (const Sequence *sequence : touched)
    tasks.at(sequence).completion.update();
  // Under the lock, so that a reader who sees an order end also finds its place free.
  std::lock_guard lock(mutex);
  totals.running = engine.runningCount();
  totals.cacheUsage = engine.cacheUsage();
  totals.preemptions = engine.stats().preemptions;
  totals.draftedTokens = engine.stats().draftedTokens;
  totals.acceptedTokens = engine.stats().acceptedTokens;
  for (const Sequence *sequence : std::exchange(touched, {}))
    if (auto task = tasks.find(sequence); task != tasks.end()) {
      report(task->second);
      if (task->second.completion.isDone())
        tasks.erase(task);
    }
}

Result<bool> Service::takeArrivals(Engine &engine) {
  {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return stopping || !tasks.empty() || !arrivals.empty(); });
    if (stopping)
      return false;
    arrived.swap(arrivals);
  }
  for (Arrival &arrival : arrived) {
    ++lastRequest;
    for (size_t index = 0; index < arrival.orders.size(); ++index) {
      arrival.orders[index].origin.request = lastRequest;
      auto completion = Completion::start(engine, std::move(arrival.orders[index]));
      DIECAST_TRY(completion);
      const Sequence *sequence = &completion->sequence();
      tasks.emplace(sequence, Task{std::move(*completion), arrival.handle, index, arrival.time});
      arrival.handle->sequences.push_back(sequence);
      if (arrival.handle->cancelled)
        engine.cancel(*sequence);
      if (sequence->finish)
        touched.push_back(sequence);
    }
  }
  arrived.clear();
  return true;
}

static Ending endingOf(const Completion &completion, bool isCancelled) {
  if (completion.sawEos())
    return Ending::Eos;
  if (completion.ranOut())
    return Ending::Length;
  return isCancelled ? Ending::Cancelled : Ending::StopString;
}

void Service::recordTimes(Task &task, size_t drawn, std::optional<Ending> ending) {
  auto seconds = [](Clock::duration time) { return std::chrono::duration<double>(time).count(); };
  Clock::time_point now = Clock::now(), last = std::exchange(task.lastReport, now);
  if (const auto &admitted = task.completion.sequence().admitted; admitted && task.tokens == 0)
    totals.admission.add(seconds(*admitted - task.start));
  if (drawn != 0 && task.tokens == 0)
    totals.firstToken.add(seconds(now - task.start));
  else if (drawn != 0)
    totals.betweenTokens.add(seconds(now - last) / static_cast<double>(drawn), drawn);
  if (ending && ending != Ending::Cancelled)
    totals.lastToken.add(seconds(now - task.start));
}

void Service::report(Task &task) {
  const Completion &completion = task.completion;
  const Sequence &sequence = completion.sequence();
  std::span ids = completion.ids().subspan(task.tokens);
  if (ids.empty() && !completion.isDone())
    return;
  totals.unfinished -= completion.isDone();
  if (Status finish = checkFinish(sequence); !finish)
    return task.handle->refuse(finish.error());

  Progress progress{.index = task.index,
                    .text = completion.text().substr(task.textBytes),
                    .ids = {ids.begin(), ids.end()},
                    .cachedTokens = sequence.cachedTokens};
  size_t drawn = ids.size() + completion.sawEos();
  if (!sequence.logprobs.empty()) {
    std::span fresh = std::span(sequence.logprobs).subspan(task.tokens, drawn);
    progress.logprobs.assign(fresh.begin(), fresh.end());
  }
  if (completion.isDone()) {
    progress.ending = endingOf(completion, task.handle->cancelled);
    progress.stopText = completion.stopText();
  }

  recordTimes(task, drawn, progress.ending);
  if (task.tokens == 0 && (drawn != 0 || progress.ending != Ending::Cancelled)) {
    progress.promptLogprobs = sequence.promptLogprobs;
    totals.promptTokens += sequence.promptTokens;
    totals.cachedTokens += sequence.cachedTokens;
  }
  totals.newTokens += drawn;
  if (progress.ending)
    ++totals.endings[static_cast<size_t>(*progress.ending)];
  task.textBytes = completion.text().size();
  task.tokens = completion.ids().size();
  task.handle->post(std::move(progress));
}

void Service::shutDown(const Status &outcome) {
  std::unique_lock lock(mutex);
  failure = outcome ? fail("the model has been closed") : outcome.error();
  for (const auto &[sequence, task] : std::exchange(tasks, {}))
    task.handle->refuse(*failure);
  for (const std::vector<Arrival> *list : {&arrived, &arrivals})
    for (const Arrival &arrival : *list)
      arrival.handle->refuse(*failure);
  changed.notify_all();
  lock.unlock();
  if (!outcome && options.onFailure)
    options.onFailure();
}

} // namespace diecast::runtime
