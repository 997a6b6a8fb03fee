"""The kinds of item, row and notification that we know to say nothing more of a run. Any other is looked into."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# What is said, as against what is done. Each witness has its own spelling.
SPOKEN_ITEMS = _names(
    """userMessage agentMessage reasoning plan hookPrompt functionCallOutput contextCompaction enteredReviewMode
    exitedReviewMode UserMessage AgentMessage Reasoning Plan HookPrompt FunctionCallOutput ContextCompaction
    EnteredReviewMode ExitedReviewMode agent_message todo_list error"""
)

# These repeat what other rows say, or are Codex's own bookkeeping.
QUIET_ROWS = frozenset(
    b"""state inter_agent_communication inter_agent_communication_metadata ghost_snapshot compaction
    compaction_summary compaction_trigger context_compaction context_compacted agent_message agent_reasoning
    agent_reasoning_raw_content exited_review_mode thread_rolled_back thread_name_updated thread_goal_updated
    undo_completed item_started guardian_assessment dynamic_tool_call_request dynamic_tool_call_response
    collab_agent_spawn_end collab_agent_interaction_end collab_waiting_end collab_close_end collab_resume_end
    sub_agent_activity additional_tools configuration_update dynamic_tools_updated security_risk_score
    retained_context AgentMessage Reasoning Plan ContextCompaction ExitedReviewMode""".split()
) | {b""}

# Deltas and progress of items that are told of whole as well, and news of the account, the machine and the catalogue.
QUIET_NOTIFICATIONS = _names(
    """item/commandExecution/outputDelta item/commandExecution/terminalInteraction item/fileChange/outputDelta
    item/fileChange/patchUpdated item/mcpToolCall/progress item/plan/delta item/reasoning/summaryPartAdded
    item/reasoning/summaryTextDelta item/reasoning/textDelta item/autoApprovalReview/started
    autoApprovalReview/strictReviewRequired guardianWarning rawResponse/completed
    rawResponseItem/completed turn/diff/updated turn/moderationMetadata serverRequest/resolved
    model/safetyBuffering/updated model/verification modelProvider/authRecoveryCompleted
    modelProvider/authRecoveryStarted thread/started thread/archived thread/unarchived thread/closed
    thread/deleted thread/compacted thread/reverted thread/attachment/updated thread/environment/connected
    thread/environment/disconnected thread/goal/cleared thread/goal/updated thread/name/updated
    thread/project/updated thread/prediction/updated thread/queue/changed thread/readState/changed
    thread/search/partial thread/section/changed thread/status/changed thread/realtime/item/completed
    thread/realtime/item/started thread/realtime/item/transcript/delta thread/realtime/itemAdded
    thread/realtime/outputAudio/delta thread/realtime/sdp thread/realtime/transcript/delta
    thread/realtime/transcript/done account/gatewayOAuth/changed account/login/completed
    account/updated app/list/updated command/exec/outputDelta process/exited
    process/outputDelta configWarning deprecationNotice externalAgentConfig/import/completed
    externalAgentConfig/import/progress fs/changed fuzzyFileSearch/sessionCompleted
    fuzzyFileSearch/sessionUpdated mcpServer/event/stream/notification mcpServer/oauthLogin/completed
    project/changed remoteControl/status/changed skills/changed
    windows/worldWritableWarning windowsSandbox/setupCompleted"""
)
