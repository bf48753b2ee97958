// A request is known here while any of its jobs waits or runs.
#include "runtime/engine/WaitQueue.h"

namespace diecast::runtime {

void WaitQueue::settle(const Job &job, Turn turn) {
  Request &request = requests.at(job.request);
  auto &[unserved, served] = byPriority[job.priority];
  Line *line = request.waiting.empty() ? nullptr : request.running == 0 ? &unserved : &served;
  if (line != request.line || turn != Turn::Same) {
    if (request.line)
      request.line->erase(request.place);
    request.line = line;
    if (line)
      request.place = line->insert(turn == Turn::First ? line->begin() : line->end(), &request);
  }
  if (unserved.empty() && served.empty())
    byPriority.erase(job.priority);
  if (!line && request.running == 0)
    requests.erase(job.request);
}

void WaitQueue::add(const std::shared_ptr<Job> &job) {
  auto &waiting = requests[job->request].waiting;
  job->place = waiting.insert(waiting.end(), job);
  ++count;
  settle(*job, Turn::Same);
}

void WaitQueue::remove(Job &job) {
  std::shared_ptr<Job> alive = *job.place;
  requests.at(job.request).waiting.erase(job.place);
  --count;
  settle(job, Turn::Same);
}

void WaitQueue::start(Job &job) {
  Request &request = requests.at(job.request);
  request.waiting.erase(job.place);
  --count;
  ++request.running;
  settle(job, Turn::Last);
}

void WaitQueue::end(const Job &job) {
  --requests.at(job.request).running;
  settle(job, Turn::Same);
}

void WaitQueue::putBack(Job &job) {
  Request &request = requests.at(job.request);
  job.place = request.waiting.insert(request.waiting.begin(), job.shared_from_this());
  ++count;
  --request.running;
  settle(job, Turn::First);
}

} // namespace diecast::runtime
